"""Reports on locks and images: audits, differences, bills of materials and test reports."""
