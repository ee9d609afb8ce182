"""The pages, one package an area. They read models, and write only through `loops.actions`."""
