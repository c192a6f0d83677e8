"""The `tilesat` command: it parses, calls the API and prints."""
