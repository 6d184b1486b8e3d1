NAME = "unified"
