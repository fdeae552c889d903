"""The twin of xtask/chain on Temporal. Its arguments are the server's address and the number of activities."""

import asyncio
import json
import sys
import time
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

starts: list[float] = []


@activity.defn
async def add_one(count: int) -> int:
    starts.append(time.perf_counter())
    return count + 1


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, activities: int) -> int:
        count = 0
        for _ in range(activities):
            count = await workflow.execute_activity(add_one, count, start_to_close_timeout=timedelta(hours=1))
        return count


async def main(address: str, activities: int) -> None:
    client, queue = await Client.connect(address, namespace="control-plane"), uuid.uuid4().hex
    runner = UnsandboxedWorkflowRunner()
    async with Worker(
        client, task_queue=queue, workflows=[Chain], activities=[add_one], workflow_runner=runner
    ):
        count = await client.execute_workflow(Chain.run, activities, id=queue, task_queue=queue)
    print(json.dumps({"count": count, "secondsAfterFirst": starts[-1] - starts[0]}))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
