"""Times every feature through Python, the command and the modules, beside the peers. See docs/speed.md."""
