from .vehicles import assign_vehicles, check_patterns, vehicle_of  # noqa: F401  # MOVED
