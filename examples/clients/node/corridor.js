// A simulator in JavaScript: node corridor.js HOST:PORT
//
// Each walker starts in the middle of a corridor, and earns 1 for leaving it by the end where the prize is.
// Train it with --observation-space '{type: Box, shape: [2]}' --action-space '{type: Discrete, n: 2}'.
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const WALKERS = 32, HALF_LENGTH = 5, TIME_LIMIT = 20;

const proto = fileURLToPath(new URL("../../../protos/greenroom.proto", import.meta.url));
const { Simulators } = grpc.loadPackageDefinition(loader.loadSync(proto)).greenroom.v1;
const metadata = new grpc.Metadata({ waitForReady: true });
if (process.env.GREENROOM_TOKEN) metadata.set("authorization", `Bearer ${process.env.GREENROOM_TOKEN}`);
const stream = new Simulators(process.argv[2], grpc.credentials.createInsecure()).Simulate(metadata);

const reset = () => ({ place: 0, prize: Math.random() < 0.5 ? -1 : 1, time: 0, reward: 0 });
const isOut = (walker) => Math.abs(walker.place) === HALF_LENGTH;
const isLate = (walker) => walker.time === TIME_LIMIT;

function move(walker, action) {
  if (isOut(walker) || isLate(walker)) return reset(); // The action for a final observation is ignored.
  const place = walker.place + (action ? 1 : -1);
  return { ...walker, place, time: walker.time + 1, reward: place === walker.prize * HALF_LENGTH ? 1 : 0 };
}

const floats = (rows) => ({
  dtype: "float32",
  shape: [rows.length, rows[0].length],
  data: Buffer.from(Float32Array.from(rows.flat()).buffer),
});
const flags = (values) => ({ dtype: "bool", shape: [values.length], data: Buffer.from(values.map(Number)) });

let walkers = Array.from({ length: WALKERS }, reset), step = 0;

function send() {
  stream.write({
    step: step++,
    observations: { observation: floats(walkers.map((walker) => [walker.place, walker.prize])) },
    rewards: floats(walkers.map((walker) => [walker.reward])),
    terminated: flags(walkers.map(isOut)),
    truncated: flags(walkers.map(isLate)),
  });
}

stream.on("data", ({ actions }) => {
  walkers = walkers.map((walker, index) => move(walker, actions.action.data.readInt32LE(4 * index)));
  send();
});
stream.on("error", (error) => {
  const isOver = error.code === grpc.status.UNAVAILABLE;
  console.log(isOver ? `The run ended after ${step} steps of each walker.` : error.message);
  process.exit(isOver ? 0 : 1);
});
send();
