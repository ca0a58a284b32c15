"""What all kinds of rule share: their interface, a file's rows and task, verdicts and doubts."""
