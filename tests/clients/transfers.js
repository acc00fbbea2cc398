// Runs transfers through ioredis's cluster client until standard input closes.
//
// usage: transfers.js PORT TAG...
//
// Prints the id of each transfer that is acknowledged.

const { readFileSync } = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const { Cluster } = require('ioredis');

async function main(port, ...tags) {
  const cluster = new Cluster([{ host: '127.0.0.1', port: Number(port) }]);
  cluster.on('error', error => console.error(error.message));
  cluster.defineCommand('transfer', { numberOfKeys: 3, lua: readFileSync(require.resolve('./transfer.lua'), 'utf8') });
  process.stdin.resume();
  for (let number = 0; !process.stdin.readableEnded; number++) {
    const tag = tags[number % tags.length];
    const name = `${tag}:js:${number}`;
    await cluster.transfer(...['from', 'to', 'journal'].map(key => `{${tag}}${key}`), name, 3).then(
      () => console.log(name),
      error => console.error(name, error.message),
    );
    await sleep(2);
  }
  cluster.disconnect();
}

main(...process.argv.slice(2));
