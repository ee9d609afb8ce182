"""Ask an agent again what people have already judged, and see where it would now act otherwise."""
