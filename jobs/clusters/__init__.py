"""What admins do to a cluster, by page or by command. All of it goes into the audit log."""
