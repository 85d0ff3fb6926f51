"""Shape inference, and the notes on where runtimes disagree."""
