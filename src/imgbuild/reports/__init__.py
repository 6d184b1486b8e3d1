"""What can be said of locks and images: audits, differences, bills of materials, test reports."""
