// One turn with the official JavaScript client: URL TOKEN BINDING send|stream TEXT [CONTEXT]
import { randomUUID } from "node:crypto";
import { Message } from "@a2a-js/sdk";
import { ClientFactory, ClientFactoryOptions } from "@a2a-js/sdk/client";

const [url, token, binding, how, text, contextId] = process.argv.slice(2);
const preferred = { preferredTransports: [binding] };
const factory = new ClientFactory(
  ClientFactoryOptions.createFrom(ClientFactoryOptions.default, preferred),
);
const client = await factory.createFromUrl(url);
const options = { serviceParameters: { Authorization: `Bearer ${token}` } };
const message = Message.fromJSON({
  messageId: randomUUID(),
  role: "ROLE_USER",
  contextId,
  parts: [{ text }],
});

let task, artifact;
if (how === "stream") {
  for await (const { payload } of client.sendMessageStream({ message }, options)) {
    if (payload.$case === "task") task = payload.value;
    if (payload.$case === "artifactUpdate") artifact = payload.value.artifact;
  }
} else {
  task = await client.sendMessage({ message }, options);
  [artifact] = task.artifacts;
}
console.log(JSON.stringify([task.contextId, artifact.parts[0].content.value]));
