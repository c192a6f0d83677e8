"""Tilings as MindSpore AKG's users write them: attrs, `conv_tile` lists, `dim` strings and `repository.json`."""
