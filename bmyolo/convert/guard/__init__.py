"""What a conversion costs the detections: foreseen for each layer, and measured at the end."""
