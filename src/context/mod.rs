//! What the log already knows, kept at hand for prompts: tables, indexes and conversations. The log can rebuild it all.
