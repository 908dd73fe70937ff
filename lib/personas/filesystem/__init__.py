"""Files on local disks and object stores, and the names by which they are found."""
