"""The pages, with one package for each area. They read models, and change data only through `loops.actions`."""
