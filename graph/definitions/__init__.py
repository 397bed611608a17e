"""What runs, surveys, checks and ships the commands that `define` and derivative rules make."""
