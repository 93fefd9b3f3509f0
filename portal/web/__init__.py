"""The web server: an event loop waits for clients, and a few threads run Django."""
