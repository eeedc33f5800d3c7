"""What launchers share: the groups of a process, and the root cause of a failure."""
