"""What every other layer builds on: attributes, filters, regions, images, settings, errors."""
