"""The web site. Addresses become the commands' questions, and answers become pages. No figure is worked out here."""
