"""A small shop, its agents, and an offline model that plays them."""
