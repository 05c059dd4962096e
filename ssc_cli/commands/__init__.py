"""One function for each command. Each imports the library in its body, to keep `--help` fast."""
