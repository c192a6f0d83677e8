"""One module per command or group of commands. Each has `register(app)`, and its commands are in `app.GROUPS`.

`--help` imports every module, so each reaches the library only as `tilesat.NAME`, which is loaded on first use.
"""
