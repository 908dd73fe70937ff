"""Read and write files on local disks and object stores, and give each place one name."""
