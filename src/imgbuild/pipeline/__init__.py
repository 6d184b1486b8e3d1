"""From a plan to an image, through the gates, to a tag."""
