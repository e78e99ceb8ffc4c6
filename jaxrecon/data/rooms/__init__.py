"""Pictures of rooms, with their objects' boxes and signed distance grids."""
