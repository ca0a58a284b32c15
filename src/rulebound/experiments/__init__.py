"""What `reproduce` and `bench` measure."""
