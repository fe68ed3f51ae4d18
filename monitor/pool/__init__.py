"""Many watchers behind one hub. Only `actor` and `ray_nodes` import Ray."""
