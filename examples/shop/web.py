"""A shop whose orders survive any crash. It needs `pip install fastapi uvicorn`.

    uvicorn examples.shop.web:api --workers 2

Each worker opens the store that $CELL_STORE names, and either can carry on with any order. It has no accounts, and a
real webhook would first check the bank's signature.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse

import cell

from .orders import Order, Paid, app, checkout

STATUS_CODES = {
    cell.Invalid: 422,
    cell.NotFound: 404,
    cell.Conflict: 409,
    cell.Lifecycle: 409,
    cell.UnknownOutcome: 409,
}


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, cell.AsyncNode]]:
    async with cell.open_async(app=app) as node:
        yield {"node": node}


async def node_of(request: Request) -> cell.AsyncNode:
    node: cell.AsyncNode = request.state.node
    return node


api = FastAPI(lifespan=lifespan)
Node = Annotated[cell.AsyncNode, Depends(node_of)]


@api.exception_handler(cell.Error)
async def refuse(request: Request, error: cell.Error) -> JSONResponse:
    return JSONResponse({"code": error.code}, STATUS_CODES.get(type(error), 503))


@api.put("/orders/{key}", status_code=202)
async def place(key: str, order: Order, node: Node) -> None:
    """The customer chooses the key, so a second click on the button gives the same order."""
    await node.start(checkout, key, order)


@api.post("/orders/{key}/payment", status_code=202)
async def payment_webhook(key: str, paid: Paid, node: Node) -> None:
    """It answers once the payment is durable. The nonce makes the bank's repeats harmless."""
    run = await node.workflow(checkout, key)
    await run.submit(paid, nonce=f"payment {paid.payment}")


@api.delete("/orders/{key}", status_code=202)
async def cancel(key: str, node: Node) -> None:
    run = await node.workflow(checkout, key)
    await run.cancel()


@api.get("/orders/{key}")
async def progress(key: str, node: Node) -> dict[str, Any]:
    run = await node.workflow(checkout, key)
    view = await run.inspect()
    return {"progress": view.progress, "ending": view.ending, "receipt": view.state}
