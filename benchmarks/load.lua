-- Each argument is a file that holds one whole HTTP request. They are sent in rotation.
local requests, sent = {}, 0

function init(files)
  for index, name in ipairs(files) do
    local file = assert(io.open(name, "rb"))
    requests[index] = file:read("*a")
    file:close()
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do
    errors = errors + count
  end
  print(string.format(
    '{"requests": %d, "microseconds": %d, "errors": %d, "p50": %d, "p99": %d}',
    summary.requests, summary.duration, errors, latency:percentile(50), latency:percentile(99)
  ))
end
