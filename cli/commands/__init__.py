"""One module per command or group of commands. Each has `register(app)`.

Every module is imported at start-up, so each imports the API inside its functions.
"""
