"""Knowledge bases for the Knowledge component, whose own store is a part of Langflow's server.

A knowledge base is a folder of documents. Each is embedded when first searched, and again when it changes.
"""

import asyncio
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEFAULT_NAME = "default"
SUFFIXES = ".txt", ".md", ".csv", ".json", ".html", ".pdf"
MAX_BYTES = 64 << 20
CHUNK_CHARS, OVERLAP_CHARS, CHUNKS_PER_REQUEST = 1000, 200, 64


@dataclass
class Indexed:
    stamp: tuple[int, int]
    chunks: list[str]
    vectors: Any


def chunks_of(path: Path) -> list[str]:
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    if path.suffix.lower() == ".pdf":
        from pypdf import PdfReader

        text = "\n\n".join(page.extract_text() for page in PdfReader(path).pages)
    else:
        text = path.read_text("utf-8-sig", errors="replace")
    splitter = RecursiveCharacterTextSplitter(chunk_size=CHUNK_CHARS, chunk_overlap=OVERLAP_CHARS)
    return list(splitter.split_text(text))


class KnowledgeBase:
    def __init__(self, folder: Path, model: str) -> None:
        from langchain_openai import OpenAIEmbeddings

        self.folder = folder
        self.embeddings = OpenAIEmbeddings(model=model, chunk_size=CHUNKS_PER_REQUEST)
        self.documents: dict[Path, Indexed] = {}
        self.lock = asyncio.Lock()

    async def embed(self, texts: list[str]) -> Any:
        """Vectors of length 1, whose product is their cosine."""
        import numpy

        vectors = numpy.array(await self.embeddings.aembed_documents(texts), dtype="float32")
        return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)

    async def refresh(self) -> None:
        paths = (it for it in self.folder.rglob("*") if it.suffix.lower() in SUFFIXES and it.is_file())
        found = {path: path.stat() for path in sorted(paths)}
        if sum(it.st_size for it in found.values()) > MAX_BYTES:
            raise ValueError(f"the knowledge base {self.folder.name} is over {MAX_BYTES >> 20} MiB")
        for path in self.documents.keys() - found.keys():
            del self.documents[path]
        for path, status in found.items():
            stamp = status.st_mtime_ns, status.st_size
            if path not in self.documents or self.documents[path].stamp != stamp:
                try:
                    chunks = await asyncio.to_thread(chunks_of, path)
                except Exception as error:
                    raise ValueError(f"cannot read {path.name} in the knowledge base") from error
                self.documents[path] = Indexed(stamp, chunks, await self.embed(chunks) if chunks else None)

    async def search(self, query: str, count: int, files: list[str] | None) -> list[dict[str, Any]]:
        async with self.lock:
            await self.refresh()
            documents = {path: it for path, it in self.documents.items() if it.chunks}
        if not documents:
            raise ValueError(f"the knowledge base {self.folder.name} is empty; an admin has to fill it")
        wanted = (await self.embed([query]))[0] if query else None
        rows: list[dict[str, Any]] = [
            {"content": chunk, "_score": float(score), "file_name": path.name, "chunk_index": index}
            for path, it in documents.items()
            if files is None or path.name in files
            for index, (chunk, score) in enumerate(
                zip(it.chunks, [0] * len(it.chunks) if wanted is None else it.vectors @ wanted, strict=True)
            )
        ]
        return sorted(rows, key=lambda row: row["_score"], reverse=True)[:count]


def files_named_by(metadata_filter: str) -> list[str] | None:
    """A filter that is not understood is an error: to ignore it would show more than was meant."""
    wanted = json.loads(metadata_filter.strip() or "{}")
    if not isinstance(wanted, dict) or wanted.keys() - {"file_name"}:
        raise ValueError("a knowledge base can be filtered by file_name alone")
    names = wanted.get("file_name")
    return names if names is None or isinstance(names, list) else [names]


open_base = functools.cache(KnowledgeBase)


def serve_knowledge(component: Any, root: Path, model: str) -> None:
    """Replaces the two methods of the class that would ask Langflow's database."""
    from lfx.schema.data import Data
    from lfx.schema.dataframe import DataFrame

    async def metadata(self: Any, knowledge_base: str | None = None) -> dict[str, Any]:
        return {"model_selection": {"name": model, "provider": "OpenAI"}}

    @functools.wraps(component.retrieve_data)
    async def retrieve_data(self: Any) -> Any:
        name = self.knowledge_base or DEFAULT_NAME
        if Path(name).name != name or name == "..":
            raise ValueError("a knowledge base's name cannot be a path")
        files = files_named_by(self.metadata_filter or "")
        rows = await open_base(root / name, model).search(self.search_query or "", max(self.top_k, 0), files)
        if not self.include_metadata:
            rows = [{"content": row["content"], "_score": row["_score"]} for row in rows]
        return DataFrame([Data(data=row) for row in rows])

    component._get_kb_metadata, component.retrieve_data = metadata, retrieve_data
