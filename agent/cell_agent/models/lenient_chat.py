"""Chat Completions as other servers than OpenAI's speak it."""

import json

from openai.types.chat import ChatCompletion
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel


class LenientChatModel(OpenAIChatModel):
    """It accepts an answer that lacks fields which nothing here reads, or has a call's arguments as an object."""

    def validate_completion(self, response: ChatCompletion) -> LenientChatCompletion:
        answer = response.model_dump(warnings=False)
        answer |= {"id": answer["id"] or "", "model": answer["model"] or self.model_name, "object": "chat.completion"}
        if answer["usage"]:
            answer["usage"] |= {
                name: answer["usage"].get(name) or 0 for name in ("prompt_tokens", "completion_tokens", "total_tokens")
            }
        for index, choice in enumerate(answer["choices"]):
            choice["index"], choice["message"]["role"] = index, "assistant"
            for call in choice["message"]["tool_calls"] or ():
                call["id"], function = call.get("id") or "", call["function"]
                function["name"] = function.get("name") or ""
                if not isinstance(function.get("arguments"), str):
                    function["arguments"] = json.dumps(function.get("arguments") or {})
        return LenientChatCompletion.model_validate(answer)
