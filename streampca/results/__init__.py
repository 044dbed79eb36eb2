"""What a job leaves behind: a fitted model, or accumulated rows."""
