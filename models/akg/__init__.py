"""The operators that MindSpore AKG tunes."""
