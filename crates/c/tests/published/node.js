// Runs the tests' models through onnxruntime-node, and prints what it sees.

const fs = require("node:fs");
const { InferenceSession, Tensor } = require("onnxruntime-node");

const show = (value) => console.dir(value, { depth: null });

async function main() {
  const options = { intraOpNumThreads: 2, executionProviders: ["cpu"] };
  const affine = await InferenceSession.create("affine.onnx", options);
  show([affine.inputMetadata, affine.outputMetadata]);
  const x = new Tensor("float32", [1, 2, 3, -4, 5, 6], [2, 3]);
  show(await affine.run({ x }));
  show(await affine.run({ x }, ["best"], { tag: "tag" }));
  const y = new Tensor("float32", new Float32Array(4), [2, 2]);
  await affine.run({ x }, { y });
  show(y);
  show(await affine.run({ x: y }).catch(() => "refused"));
  await affine.release();

  const words = await InferenceSession.create(fs.readFileSync("words.onnx"));
  show(await words.run({ x: new Tensor(["naïve", ""]), suffix: new Tensor(["!"]) }));

  const externalData = [{ path: "weights", data: fs.readFileSync("apart/weights") }];
  const model = fs.readFileSync("apart/model.onnx");
  const apart = await InferenceSession.create(model, { externalData });
  show(await apart.run({ x: new Tensor(new Float32Array(300).fill(0.5), [1, 300]) }));
}

main();
