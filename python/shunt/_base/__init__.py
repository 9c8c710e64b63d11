"""What clients and servers share, in both the blocking and the asyncio interface."""
