"""What a file's rows vouch for, and the doubts about inputs that leave it."""
