"""What runs inside a Ray cluster, or joined to one. `platform.jobs` is the side that only submits."""
