--# selene: allow(undefined_variable)
-- Each method of the store that takes more than one command. ARGV[1] names it.
--
-- toolbus:task:ID              a hash of scope, version, holder, state and input
-- toolbus:leases:SCOPE         task ids, by when their lease lapses
-- toolbus:tasks:SCOPE          task ids, by their expiry
-- toolbus:tenant:SCOPE:TENANT  the same for one tenant
-- toolbus:owner:OWNER          the same for one owner
-- toolbus:sizes:SCOPE          a hash of "BYTES TENANT" by task id
-- toolbus:sized:SCOPE          the ids in that hash, by their expiry
-- toolbus:bytes:SCOPE          a hash of the sums: "all", and "of TENANT"
-- toolbus:record:KEY           a hash of version and value
-- toolbus:records              the records' keys, in order
-- toolbus:records:expiry       the keys of those that expire, by their expiry
-- toolbus:records:version      the last version that a record was given
-- toolbus:value:KEY            a value
-- toolbus:rate:KEY             when a rate will be whole again, in microseconds

local clock = redis.call("TIME")
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)
local methods = {}

local function whole(number)
  return string.format("%.0f", number)
end

local function task(id)
  return "toolbus:task:" .. id
end

local function unexpired(set)
  redis.call("ZREMRANGEBYSCORE", set, "-inf", whole(now))
  return set
end

-- A holder of "" ends the lease.
local function lease(id, scope, holder, length)
  redis.call("HSET", task(id), "holder", holder)
  if holder == "" then
    redis.call("ZREM", "toolbus:leases:" .. scope, id)
  else
    redis.call("ZADD", "toolbus:leases:" .. scope, whole(now + length), id)
  end
end

-- Notes a task's size, or with none forgets it. An older toolbus notes none, and its tasks do not count.
local function resize(scope, id, bytes, tenant)
  local sizes, sums = "toolbus:sizes:" .. scope, "toolbus:bytes:" .. scope
  local before, owner = string.match(redis.call("HGET", sizes, id) or "", "^(%d+) (.*)$")
  tenant = tenant or owner
  if not tenant then
    return
  end
  for _, field in ipairs({ "all", "of " .. tenant }) do
    if redis.call("HINCRBY", sums, field, whole((bytes or 0) - (before or 0))) <= 0 then
      redis.call("HDEL", sums, field)
    end
  end
  if bytes then
    redis.call("HSET", sizes, id, whole(bytes) .. " " .. tenant)
  else
    redis.call("HDEL", sizes, id)
  end
end

local function forget_sizes(scope)
  local sized = "toolbus:sized:" .. scope
  for _, id in ipairs(redis.call("ZRANGEBYSCORE", sized, "-inf", whole(now), "LIMIT", 0, 1000)) do
    -- This comes first, since a full Redis lets a script go on that has begun by removing something.
    redis.call("ZREM", sized, id)
    resize(scope, id)
  end
end

function methods.usage(scope, tenant)
  forget_sizes(scope)
  local sums = redis.call("HMGET", "toolbus:bytes:" .. scope, "all", "of " .. tenant)
  local tasks = redis.call("ZCOUNT", "toolbus:tenant:" .. scope .. ":" .. tenant, "(" .. whole(now), "+inf")
  return { sums[1] or 0, sums[2] or 0, tasks }
end

function methods.create(id, scope, owner, tenant, lifetime, max_tasks, max_of_tenant, input, state, holder, length)
  local all, of_tenant = "toolbus:tasks:" .. scope, "toolbus:tenant:" .. scope .. ":" .. tenant
  if redis.call("ZCOUNT", all, "(" .. whole(now), "+inf") >= tonumber(max_tasks) then
    return 1
  elseif redis.call("ZCOUNT", of_tenant, "(" .. whole(now), "+inf") >= tonumber(max_of_tenant) then
    return 2
  end
  local expires = whole(now + lifetime)
  -- This is the first write, since a full Redis refuses only a script that has not written yet.
  redis.call("HSET", task(id), "scope", scope, "version", 0, "input", input, "state", state)
  for _, set in ipairs({ all, of_tenant, "toolbus:owner:" .. owner }) do
    redis.call("ZADD", unexpired(set), expires, id)
    redis.call("PEXPIREAT", set, whole(tonumber(redis.call("ZRANGE", set, -1, -1, "WITHSCORES")[2])))
  end
  redis.call("ZADD", "toolbus:sized:" .. scope, expires, id)
  resize(scope, id, #input + #state, tenant)
  lease(id, scope, holder, length)
  -- This is the last write, since a time that has passed removes the task, and a later write would leave a part of it.
  redis.call("PEXPIREAT", task(id), expires)
  return 0
end

function methods.save(id, version, state, holder, length)
  local stored = redis.call("HMGET", task(id), "version", "scope")
  if stored[1] ~= version then
    return 0
  end
  redis.call("HSET", task(id), "version", whole(version + 1), "state", state)
  resize(stored[2], id, redis.call("HSTRLEN", task(id), "input") + #state)
  lease(id, stored[2], holder, length)
  return 1
end

function methods.renew()
  local renewed = {}
  for at = 2, #ARGV, 3 do
    local id, holder, length = ARGV[at], ARGV[at + 1], ARGV[at + 2]
    local stored = redis.call("HMGET", task(id), "holder", "scope")
    if stored[1] == holder then
      redis.call("ZADD", "toolbus:leases:" .. stored[2], whole(now + length), id)
    end
    renewed[#renewed + 1] = stored[1] == holder and 1 or 0
  end
  return renewed
end

function methods.lapsed(scope, limit)
  forget_sizes(scope)
  local leases, found = "toolbus:leases:" .. scope, {}
  for _, id in ipairs(redis.call("ZRANGEBYSCORE", leases, "-inf", whole(now), "LIMIT", 0, limit)) do
    local version = redis.call("HGET", task(id), "version")
    if version then
      found[#found + 1] = { id, version }
    else
      redis.call("ZREM", leases, id)
    end
  end
  return found
end

function methods.list(owner, after, limit)
  local own = unexpired("toolbus:owner:" .. owner)
  local first = (redis.call("ZRANK", own, after) or -1) + 1
  return redis.call("ZRANGE", own, first, first + limit - 1)
end

function methods.latest(scope, limit)
  return redis.call("ZREVRANGEBYSCORE", "toolbus:tasks:" .. scope, "+inf", "(" .. whole(now), "LIMIT", 0, limit)
end

local function record(key)
  return "toolbus:record:" .. key
end

local function forget(key)
  redis.call("DEL", record(key))
  redis.call("ZREM", "toolbus:records", key)
  redis.call("ZREM", "toolbus:records:expiry", key)
end

-- Redis removes an expired record by itself, and leaves its key in the two sets.
local function forget_expired()
  for _, key in ipairs(redis.call("ZRANGEBYSCORE", "toolbus:records:expiry", "-inf", whole(now))) do
    forget(key)
  end
end

-- An expected version of "" stands for no record. The expiry is "never", "keep", or milliseconds from now.
function methods.write(key, expected, value, expiry)
  -- This comes first, since a full Redis refuses only a script that has not written yet.
  local version = redis.call("INCR", "toolbus:records:version")
  forget_expired()
  if (redis.call("HGET", record(key), "version") or "") ~= expected then
    return false
  end
  redis.call("HSET", record(key), "version", whole(version), "value", value)
  redis.call("ZADD", "toolbus:records", 0, key)
  if expiry == "never" then
    redis.call("PERSIST", record(key))
    redis.call("ZREM", "toolbus:records:expiry", key)
  elseif expiry ~= "keep" then
    redis.call("PEXPIREAT", record(key), whole(now + expiry))
    redis.call("ZADD", "toolbus:records:expiry", whole(now + expiry), key)
  end
  return version
end

function methods.delete(key, version)
  if redis.call("HGET", record(key), "version") ~= version then
    return 0
  end
  forget(key)
  return 1
end

-- No UTF-8 text has the byte 255, so each key with the prefix is below this.
local function past(prefix)
  return "(" .. prefix .. string.char(255)
end

function methods.scan(prefix, start, limit)
  forget_expired()
  local found = {}
  for _, key in ipairs(redis.call("ZRANGEBYLEX", "toolbus:records", start, past(prefix), "LIMIT", 0, limit)) do
    local stored = redis.call("HMGET", record(key), "version", "value")
    if stored[1] then
      found[#found + 1] = { key, stored[1], stored[2] }
    end
  end
  return found
end

function methods.count(prefix)
  forget_expired()
  return redis.call("ZLEXCOUNT", "toolbus:records", "[" .. prefix, past(prefix))
end

-- A value that is there has a "+" before it, and "" stands for none.
function methods.swap(key, expected, new, lifetime)
  local old = redis.call("GET", key)
  if (old and "+" .. old or "") == expected then
    if new == "" then
      redis.call("DEL", key)
    else
      redis.call("SET", key, string.sub(new, 2), "PX", lifetime)
    end
  end
  return old
end

function methods.spend()
  local spent = {}
  for at = 2, #ARGV, 3 do
    local key, interval, period = ARGV[at], ARGV[at + 1], ARGV[at + 2]
    local whole_at = math.max(tonumber(redis.call("GET", key) or 0), micros) + interval
    if whole_at > micros + period then
      return { (at - 2) / 3, whole_at - micros - period }
    end
    spent[key] = whole_at
  end
  for key, whole_at in pairs(spent) do
    redis.call("SET", key, whole(whole_at), "PX", whole((whole_at - micros) / 1000 + 1))
  end
  return false
end

return methods[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, 12)))
