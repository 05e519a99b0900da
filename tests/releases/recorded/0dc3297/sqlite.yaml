answers:
  assistant:
    created_at: 1798371433
    description: null
    id: asst_82de1df2347e4a62814cc5bf872bab4d
    instructions: Be brief.
    metadata: {note: it's 100% naïve 🦩}
    model: smol
    name: Ann
    object: assistant
    reasoning_effort: null
    response_format: null
    temperature: 0.0
    tools: []
    top_p: null
  assistants:
    data:
    - created_at: 1798371433
      description: null
      id: asst_82de1df2347e4a62814cc5bf872bab4d
      instructions: Be brief.
      metadata: {note: it's 100% naïve 🦩}
      model: smol
      name: Ann
      object: assistant
      reasoning_effort: null
      response_format: null
      temperature: 0.0
      tools: []
      top_p: null
    first_id: asst_82de1df2347e4a62814cc5bf872bab4d
    has_more: false
    last_id: asst_82de1df2347e4a62814cc5bf872bab4d
    object: list
  background events:
  - response:
      background: true
      completed_at: null
      created_at: 1798371432
      error: null
      id: resp_7ea12069950240be8f1c2fe6647eac38
      incomplete_details: null
      instructions: null
      max_output_tokens: 8
      metadata: {}
      model: smol
      object: response
      output: []
      parallel_tool_calls: true
      previous_response_id: null
      reasoning: {effort: null}
      status: queued
      store: true
      temperature: 0.0
      text:
        format: {type: text}
      tool_choice: auto
      tools: []
      top_logprobs: 0
      top_p: null
      truncation: disabled
      usage: null
    sequence_number: 0
    type: response.created
  - response:
      background: true
      completed_at: null
      created_at: 1798371432
      error: null
      id: resp_7ea12069950240be8f1c2fe6647eac38
      incomplete_details: null
      instructions: null
      max_output_tokens: 8
      metadata: {}
      model: smol
      object: response
      output: []
      parallel_tool_calls: true
      previous_response_id: null
      reasoning: {effort: null}
      status: queued
      store: true
      temperature: 0.0
      text:
        format: {type: text}
      tool_choice: auto
      tools: []
      top_logprobs: 0
      top_p: null
      truncation: disabled
      usage: null
    sequence_number: 1
    type: response.queued
  - response:
      background: true
      completed_at: null
      created_at: 1798371432
      error: null
      id: resp_7ea12069950240be8f1c2fe6647eac38
      incomplete_details: null
      instructions: null
      max_output_tokens: 8
      metadata: {}
      model: smol
      object: response
      output: []
      parallel_tool_calls: true
      previous_response_id: null
      reasoning: {effort: null}
      status: in_progress
      store: true
      temperature: 0.0
      text:
        format: {type: text}
      tool_choice: auto
      tools: []
      top_logprobs: 0
      top_p: null
      truncation: disabled
      usage: null
    sequence_number: 2
    type: response.in_progress
  - item:
      content: []
      id: msg_7ea12069950240be8f1c2fe6647eac3800
      role: assistant
      status: in_progress
      type: message
    output_index: 0
    sequence_number: 3
    type: response.output_item.added
  - content_index: 0
    item_id: msg_7ea12069950240be8f1c2fe6647eac3800
    output_index: 0
    part:
      annotations: []
      logprobs: []
      text: ''
      type: output_text
    sequence_number: 4
    type: response.content_part.added
  - content_index: 0
    delta: Three
    item_id: msg_7ea12069950240be8f1c2fe6647eac3800
    logprobs: []
    output_index: 0
    sequence_number: 5
    type: response.output_text.delta
  - content_index: 0
    delta: .
    item_id: msg_7ea12069950240be8f1c2fe6647eac3800
    logprobs: []
    output_index: 0
    sequence_number: 6
    type: response.output_text.delta
  - content_index: 0
    item_id: msg_7ea12069950240be8f1c2fe6647eac3800
    logprobs: []
    output_index: 0
    sequence_number: 7
    text: Three.
    type: response.output_text.done
  - content_index: 0
    item_id: msg_7ea12069950240be8f1c2fe6647eac3800
    output_index: 0
    part:
      annotations: []
      logprobs: []
      text: Three.
      type: output_text
    sequence_number: 8
    type: response.content_part.done
  - item:
      content:
      - annotations: []
        logprobs: []
        text: Three.
        type: output_text
      id: msg_7ea12069950240be8f1c2fe6647eac3800
      role: assistant
      status: completed
      type: message
    output_index: 0
    sequence_number: 9
    type: response.output_item.done
  - response:
      background: true
      completed_at: 1798371432
      created_at: 1798371432
      error: null
      id: resp_7ea12069950240be8f1c2fe6647eac38
      incomplete_details: null
      instructions: null
      max_output_tokens: 8
      metadata: {}
      model: smol
      object: response
      output:
      - content:
        - annotations: []
          logprobs: []
          text: Three.
          type: output_text
        id: msg_7ea12069950240be8f1c2fe6647eac3800
        role: assistant
        status: completed
        type: message
      parallel_tool_calls: true
      previous_response_id: null
      reasoning: {effort: null}
      status: completed
      store: true
      temperature: 0.0
      text:
        format: {type: text}
      tool_choice: auto
      tools: []
      top_logprobs: 0
      top_p: null
      truncation: disabled
      usage:
        input_tokens: 34
        input_tokens_details: {cache_write_tokens: 0, cached_tokens: 16}
        output_tokens: 3
        output_tokens_details: {reasoning_tokens: 0}
        total_tokens: 37
    sequence_number: 10
    type: response.completed
  background response:
    background: true
    completed_at: 1798371432
    created_at: 1798371432
    error: null
    id: resp_7ea12069950240be8f1c2fe6647eac38
    incomplete_details: null
    instructions: null
    max_output_tokens: 8
    metadata: {}
    model: smol
    object: response
    output:
    - content:
      - annotations: []
        logprobs: []
        text: Three.
        type: output_text
      id: msg_7ea12069950240be8f1c2fe6647eac3800
      role: assistant
      status: completed
      type: message
    parallel_tool_calls: true
    previous_response_id: null
    reasoning: {effort: null}
    status: completed
    store: true
    temperature: 0.0
    text:
      format: {type: text}
    tool_choice: auto
    tools: []
    top_logprobs: 0
    top_p: null
    truncation: disabled
    usage:
      input_tokens: 34
      input_tokens_details: {cache_write_tokens: 0, cached_tokens: 16}
      output_tokens: 3
      output_tokens_details: {reasoning_tokens: 0}
      total_tokens: 37
  keys:
  - {admin: true, created: 1798371412, id: key_5930c443af73a4b7, max_concurrent: null, models: null,
    name: boss, requests_per_minute: null, source: created, tokens_per_day: null, weight: 1.0}
  - {admin: false, created: 1798371412, id: key_e1716cce64244944, max_concurrent: null, models: null,
    name: owner, requests_per_minute: null, source: created, tokens_per_day: null, weight: 1.0}
  - admin: false
    created: 1798371413
    id: key_f40c4a5d71b504ee
    max_concurrent: 3
    models: [smol]
    name: limited
    requests_per_minute: 77
    source: created
    tokens_per_day: 99000
    weight: 2.5
  messages:
    data:
    - assistant_id: null
      attachments: []
      completed_at: null
      content:
      - text:
          annotations: []
          value: My name is Ada.
        type: text
      created_at: 1798371434
      id: msg_4247649f767940b088ce986bd0782064
      incomplete_at: null
      incomplete_details: null
      metadata: {}
      object: thread.message
      role: user
      run_id: null
      status: completed
      thread_id: thread_cee542be1cd647c88cbdcefa20aa8ac5
    - assistant_id: null
      attachments: []
      completed_at: null
      content:
      - text:
          annotations: []
          value: Who am I?
        type: text
      created_at: 1798371434
      id: msg_8e5bb9aa3fb14702a8ce25508d98d31a
      incomplete_at: null
      incomplete_details: null
      metadata: {}
      object: thread.message
      role: user
      run_id: null
      status: completed
      thread_id: thread_cee542be1cd647c88cbdcefa20aa8ac5
    - assistant_id: asst_82de1df2347e4a62814cc5bf872bab4d
      attachments: []
      completed_at: null
      content:
      - text:
          annotations: []
          value: I am Ada, a young and ambitious AI assistant. I'm a brilliant and resourceful
            artificial intelligence, designed to assist and augment human capabilities. I'm
            a versatile and adaptable being, capable of learning, adapting, and evolving in
            a rapidly changing world. I'm a part of the AI community, and
        type: text
      created_at: 1798371434
      id: msg_9fc1aa0e734849739b10f187e3648545
      incomplete_at: 1798371435
      incomplete_details: {reason: max_tokens}
      metadata: {}
      object: thread.message
      role: assistant
      run_id: run_0ee0ec1b5a354ae2ab185eef810cfe2c
      status: incomplete
      thread_id: thread_cee542be1cd647c88cbdcefa20aa8ac5
    first_id: msg_4247649f767940b088ce986bd0782064
    has_more: false
    last_id: msg_9fc1aa0e734849739b10f187e3648545
    object: list
  models:
    smol: {added: false, max_replicas: 3, min_replicas: 1, state: serving}
    team/added: {added: true, max_replicas: 1, min_replicas: 1, state: unloaded}
  next response:
    background: false
    completed_at: null
    created_at: 1798371432
    error: null
    id: resp_9bc308baa1954700af1dc91698a08573
    incomplete_details: {reason: max_output_tokens}
    instructions: null
    max_output_tokens: 8
    metadata: {}
    model: smol
    object: response
    output:
    - content:
      - annotations: []
        logprobs: []
        text: I am Ada, a kind and gentle
        type: output_text
      id: msg_9bc308baa1954700af1dc91698a0857300
      role: assistant
      status: incomplete
      type: message
    parallel_tool_calls: true
    previous_response_id: resp_334469a83177411eb7a4fe7b02902fd3
    reasoning: {effort: null}
    status: incomplete
    store: true
    temperature: 0.0
    text:
      format: {type: text}
    tool_choice: auto
    tools: []
    top_logprobs: 0
    top_p: null
    truncation: disabled
    usage:
      input_tokens: 58
      input_tokens_details: {cache_write_tokens: 0, cached_tokens: 32}
      output_tokens: 8
      output_tokens_details: {reasoning_tokens: 0}
      total_tokens: 66
  next response items:
    data:
    - content:
      - {text: 'Who am I?', type: input_text}
      id: msg_d1ef635c24dc4090833bd055058cbf20
      role: user
      status: completed
      type: message
    - content:
      - annotations: []
        logprobs: []
        text: I'm Ada, a kind and gentle
        type: output_text
      id: msg_334469a83177411eb7a4fe7b02902fd300
      role: assistant
      status: incomplete
      type: message
    - content:
      - {text: My name is Ada., type: input_text}
      id: msg_e7b551ca1dd14b8cbd2f02cf0822a0cc
      role: user
      status: completed
      type: message
    first_id: msg_d1ef635c24dc4090833bd055058cbf20
    has_more: false
    last_id: msg_e7b551ca1dd14b8cbd2f02cf0822a0cc
    object: list
  response:
    background: false
    completed_at: null
    created_at: 1798371431
    error: null
    id: resp_334469a83177411eb7a4fe7b02902fd3
    incomplete_details: {reason: max_output_tokens}
    instructions: null
    max_output_tokens: 8
    metadata: {note: it's 100% naïve 🦩}
    model: smol
    object: response
    output:
    - content:
      - annotations: []
        logprobs: []
        text: I'm Ada, a kind and gentle
        type: output_text
      id: msg_334469a83177411eb7a4fe7b02902fd300
      role: assistant
      status: incomplete
      type: message
    parallel_tool_calls: true
    previous_response_id: null
    reasoning: {effort: null}
    status: incomplete
    store: true
    temperature: 0.0
    text:
      format: {type: text}
    tool_choice: auto
    tools: []
    top_logprobs: 0
    top_p: null
    truncation: disabled
    usage:
      input_tokens: 35
      input_tokens_details: {cache_write_tokens: 0, cached_tokens: 0}
      output_tokens: 8
      output_tokens_details: {reasoning_tokens: 0}
      total_tokens: 43
  response items:
    data:
    - content:
      - {text: My name is Ada., type: input_text}
      id: msg_e7b551ca1dd14b8cbd2f02cf0822a0cc
      role: user
      status: completed
      type: message
    first_id: msg_e7b551ca1dd14b8cbd2f02cf0822a0cc
    has_more: false
    last_id: msg_e7b551ca1dd14b8cbd2f02cf0822a0cc
    object: list
  run:
    assistant_id: asst_82de1df2347e4a62814cc5bf872bab4d
    cancelled_at: null
    completed_at: null
    created_at: 1798371434
    expires_at: null
    failed_at: null
    id: run_0ee0ec1b5a354ae2ab185eef810cfe2c
    incomplete_details: {reason: max_completion_tokens}
    instructions: Be brief.
    last_error: null
    max_completion_tokens: 60
    max_prompt_tokens: null
    metadata: {}
    model: smol
    object: thread.run
    parallel_tool_calls: true
    required_action: null
    response_format: null
    started_at: 1798371434
    status: incomplete
    temperature: 0.0
    thread_id: thread_cee542be1cd647c88cbdcefa20aa8ac5
    tool_choice: auto
    tools: []
    top_p: null
    truncation_strategy: {last_messages: null, type: auto}
    usage: {completion_tokens: 60, prompt_tokens: 31, total_tokens: 91}
  runs:
    data:
    - assistant_id: asst_82de1df2347e4a62814cc5bf872bab4d
      cancelled_at: null
      completed_at: null
      created_at: 1798371434
      expires_at: null
      failed_at: null
      id: run_0ee0ec1b5a354ae2ab185eef810cfe2c
      incomplete_details: {reason: max_completion_tokens}
      instructions: Be brief.
      last_error: null
      max_completion_tokens: 60
      max_prompt_tokens: null
      metadata: {}
      model: smol
      object: thread.run
      parallel_tool_calls: true
      required_action: null
      response_format: null
      started_at: 1798371434
      status: incomplete
      temperature: 0.0
      thread_id: thread_cee542be1cd647c88cbdcefa20aa8ac5
      tool_choice: auto
      tools: []
      top_p: null
      truncation_strategy: {last_messages: null, type: auto}
      usage: {completion_tokens: 60, prompt_tokens: 31, total_tokens: 91}
    first_id: run_0ee0ec1b5a354ae2ab185eef810cfe2c
    has_more: false
    last_id: run_0ee0ec1b5a354ae2ab185eef810cfe2c
    object: list
  steps:
    data:
    - assistant_id: asst_82de1df2347e4a62814cc5bf872bab4d
      completed_at: 1798371435
      created_at: 1798371434
      id: step_baf8e4f2dff7463a96346c0f8f80d50c
      object: thread.run.step
      run_id: run_0ee0ec1b5a354ae2ab185eef810cfe2c
      status: completed
      step_details:
        message_creation: {message_id: msg_9fc1aa0e734849739b10f187e3648545}
        type: message_creation
      thread_id: thread_cee542be1cd647c88cbdcefa20aa8ac5
      type: message_creation
    first_id: step_baf8e4f2dff7463a96346c0f8f80d50c
    has_more: false
    last_id: step_baf8e4f2dff7463a96346c0f8f80d50c
    object: list
  thread:
    created_at: 1798371434
    id: thread_cee542be1cd647c88cbdcefa20aa8ac5
    metadata: {note: it's 100% naïve 🦩}
    object: thread
    tool_resources: {}
  usage:
  - {cached_tokens: 0, completion_tokens: 3, day: '2026-12-27', key_id: key_12b8c5648db26c60,
    key_name: revoked, model: smol, prompt_tokens: 31, requests: 1, total_tokens: 34}
  - {cached_tokens: 48, completion_tokens: 79, day: '2026-12-27', key_id: key_e1716cce64244944,
    key_name: owner, model: smol, prompt_tokens: 158, requests: 4, total_tokens: 237}
  - {cached_tokens: 16, completion_tokens: 6, day: '2026-12-27', key_id: key_f40c4a5d71b504ee,
    key_name: limited, model: smol, prompt_tokens: 62, requests: 2, total_tokens: 68}
keys:
  boss: {admin: true, created: 1798371412, id: key_5930c443af73a4b7, key: rl-gdkBye1tEtvcoCba_HBaXOy_vDwN4Abo3egmUepcoVE,
    max_concurrent: null, models: null, name: boss, requests_per_minute: null, source: created,
    tokens_per_day: null, weight: 1}
  limited:
    admin: false
    created: 1798371413
    id: key_f40c4a5d71b504ee
    key: rl-nXNMtKEz0rkLk8wQGBw5zJmYMEirmy6agahikWKs71I
    max_concurrent: 3
    models: [smol]
    name: limited
    requests_per_minute: 77
    source: created
    tokens_per_day: 99000
    weight: 2.5
  owner: {admin: false, created: 1798371412, id: key_e1716cce64244944, key: rl-hjDVBeZIUPCz29H3A3M_t0CUGEEPpgMIE0EivAn-EDQ,
    max_concurrent: null, models: null, name: owner, requests_per_minute: null, source: created,
    tokens_per_day: null, weight: 1}
  revoked: {admin: false, created: 1798371413, id: key_12b8c5648db26c60, key: rl-9ZWKSum4tJRrZrWTtD9hbhEmIfCSqfVf8n5z4Pp-pPE,
    max_concurrent: null, models: null, name: revoked, requests_per_minute: null, source: created,
    tokens_per_day: null, weight: 1}
paths: {assistant: /v1/assistants/asst_82de1df2347e4a62814cc5bf872bab4d, assistants: /v1/assistants,
  background events: '/v1/responses/resp_7ea12069950240be8f1c2fe6647eac38?stream=true', background response: /v1/responses/resp_7ea12069950240be8f1c2fe6647eac38,
  messages: '/v1/threads/thread_cee542be1cd647c88cbdcefa20aa8ac5/messages?order=asc', next response: /v1/responses/resp_9bc308baa1954700af1dc91698a08573,
  next response items: /v1/responses/resp_9bc308baa1954700af1dc91698a08573/input_items, response: /v1/responses/resp_334469a83177411eb7a4fe7b02902fd3,
  response items: /v1/responses/resp_334469a83177411eb7a4fe7b02902fd3/input_items, run: /v1/threads/thread_cee542be1cd647c88cbdcefa20aa8ac5/runs/run_0ee0ec1b5a354ae2ab185eef810cfe2c,
  runs: /v1/threads/thread_cee542be1cd647c88cbdcefa20aa8ac5/runs, steps: /v1/threads/thread_cee542be1cd647c88cbdcefa20aa8ac5/runs/run_0ee0ec1b5a354ae2ab185eef810cfe2c/steps,
  thread: /v1/threads/thread_cee542be1cd647c88cbdcefa20aa8ac5}
