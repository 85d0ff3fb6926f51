"""What the formats share for axes, values, series and pyramid levels."""
