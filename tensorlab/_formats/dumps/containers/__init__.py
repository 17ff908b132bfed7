"""One module for each kind of dump file. `catalog` lists them."""
