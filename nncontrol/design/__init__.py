"""Operating points, margins, PID tuning and teaching a GRNN."""
