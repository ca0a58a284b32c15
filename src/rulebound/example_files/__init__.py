"""Reading files of examples as people save them."""
