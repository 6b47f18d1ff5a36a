IMPORTS = """\
import asyncio, functools, logging, os, random, secrets, subprocess, sys, threading, time, uuid
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
import httpx, requests
from outlast import Context, Engine, workflow
"""

CARELESS = """\
import time
from outlast import workflow

@workflow
async def careless(ctx):
    return "café", time.time()
"""
CARELESS_LINE = 6
