"""Schema migrations: `NNNN_name.sql` takes the database from version NNNN-1 to NNNN."""
