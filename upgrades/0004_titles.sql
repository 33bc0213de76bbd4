-- A search reads every title, and here they lie close together.
CREATE INDEX threads_by_title ON threads (title, name);
