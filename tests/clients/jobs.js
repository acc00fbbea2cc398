// Adds jobs to a BullMQ queue and processes them, and fails unless each ran once: node jobs.js PORT COUNT
const assert = require('node:assert');
const { Queue, Worker } = require('bullmq');

async function main(port, count) {
  const options = { connection: { host: '127.0.0.1', port } };
  const queue = new Queue('mail', options);
  const add = number => queue.add('send', { number, to: `user${number}@example.com` }, { removeOnComplete: 1000 });
  for (let first = 0; first < count; first += 100) {
    await Promise.all(Array.from({ length: Math.min(100, count - first) }, (_, index) => add(first + index)));
  }
  const runs = new Array(count).fill(0);
  const worker = new Worker('mail', async job => ++runs[job.data.number], { ...options, concurrency: 50 });
  let completed = 0;
  await new Promise((resolve, reject) => {
    worker.on('completed', () => ++completed === count && resolve());
    worker.on('failed', (_, error) => reject(error)).on('error', reject);
  });
  await worker.close();
  assert.ok(runs.every(times => times === 1));
  assert.equal(await queue.getJobCountByTypes('waiting', 'active', 'failed'), 0);
  await queue.close();
}

main(...process.argv.slice(2).map(Number));
