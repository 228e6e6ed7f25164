"""The stored studies, and the code that turns them into the tables and figures of docs/."""
