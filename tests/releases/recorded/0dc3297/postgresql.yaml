answers:
  assistant:
    created_at: 1798371536
    description: null
    id: asst_257bbd7964ed4ecaa2c278d87b1b0ba2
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
    - created_at: 1798371536
      description: null
      id: asst_257bbd7964ed4ecaa2c278d87b1b0ba2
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
    first_id: asst_257bbd7964ed4ecaa2c278d87b1b0ba2
    has_more: false
    last_id: asst_257bbd7964ed4ecaa2c278d87b1b0ba2
    object: list
  background events:
  - response:
      background: true
      completed_at: null
      created_at: 1798371535
      error: null
      id: resp_d5af1198442e4bb99ec82cfed383012c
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
      created_at: 1798371535
      error: null
      id: resp_d5af1198442e4bb99ec82cfed383012c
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
      created_at: 1798371535
      error: null
      id: resp_d5af1198442e4bb99ec82cfed383012c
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
      id: msg_d5af1198442e4bb99ec82cfed383012c00
      role: assistant
      status: in_progress
      type: message
    output_index: 0
    sequence_number: 3
    type: response.output_item.added
  - content_index: 0
    item_id: msg_d5af1198442e4bb99ec82cfed383012c00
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
    item_id: msg_d5af1198442e4bb99ec82cfed383012c00
    logprobs: []
    output_index: 0
    sequence_number: 5
    type: response.output_text.delta
  - content_index: 0
    delta: .
    item_id: msg_d5af1198442e4bb99ec82cfed383012c00
    logprobs: []
    output_index: 0
    sequence_number: 6
    type: response.output_text.delta
  - content_index: 0
    item_id: msg_d5af1198442e4bb99ec82cfed383012c00
    logprobs: []
    output_index: 0
    sequence_number: 7
    text: Three.
    type: response.output_text.done
  - content_index: 0
    item_id: msg_d5af1198442e4bb99ec82cfed383012c00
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
      id: msg_d5af1198442e4bb99ec82cfed383012c00
      role: assistant
      status: completed
      type: message
    output_index: 0
    sequence_number: 9
    type: response.output_item.done
  - response:
      background: true
      completed_at: 1798371535
      created_at: 1798371535
      error: null
      id: resp_d5af1198442e4bb99ec82cfed383012c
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
        id: msg_d5af1198442e4bb99ec82cfed383012c00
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
    completed_at: 1798371535
    created_at: 1798371535
    error: null
    id: resp_d5af1198442e4bb99ec82cfed383012c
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
      id: msg_d5af1198442e4bb99ec82cfed383012c00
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
  - {admin: false, created: 1798371519, id: key_45cc76ddc49993e3, max_concurrent: null, models: null,
    name: owner, requests_per_minute: null, source: created, tokens_per_day: null, weight: 1.0}
  - admin: false
    created: 1798371519
    id: key_7ae0d22c49be0189
    max_concurrent: 3
    models: [smol]
    name: limited
    requests_per_minute: 77
    source: created
    tokens_per_day: 99000
    weight: 2.5
  - {admin: true, created: 1798371519, id: key_ead5cf2f354064b9, max_concurrent: null, models: null,
    name: boss, requests_per_minute: null, source: created, tokens_per_day: null, weight: 1.0}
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
      created_at: 1798371536
      id: msg_ed18b1d8f2414b789ed9c5771f640d9e
      incomplete_at: null
      incomplete_details: null
      metadata: {}
      object: thread.message
      role: user
      run_id: null
      status: completed
      thread_id: thread_4df114f4deb341a18381b63c835b9aae
    - assistant_id: null
      attachments: []
      completed_at: null
      content:
      - text:
          annotations: []
          value: Who am I?
        type: text
      created_at: 1798371536
      id: msg_ba1de15ddb3e45c7b409d808dc7fa8a7
      incomplete_at: null
      incomplete_details: null
      metadata: {}
      object: thread.message
      role: user
      run_id: null
      status: completed
      thread_id: thread_4df114f4deb341a18381b63c835b9aae
    - assistant_id: asst_257bbd7964ed4ecaa2c278d87b1b0ba2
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
      created_at: 1798371537
      id: msg_24cf4f2500d84b4a8699a0089ed0efe8
      incomplete_at: 1798371539
      incomplete_details: {reason: max_tokens}
      metadata: {}
      object: thread.message
      role: assistant
      run_id: run_c6b862bccb7148ea85447f8d2409b193
      status: incomplete
      thread_id: thread_4df114f4deb341a18381b63c835b9aae
    first_id: msg_ed18b1d8f2414b789ed9c5771f640d9e
    has_more: false
    last_id: msg_24cf4f2500d84b4a8699a0089ed0efe8
    object: list
  models:
    smol: {added: false, max_replicas: 3, min_replicas: 1, state: serving}
    team/added: {added: true, max_replicas: 1, min_replicas: 1, state: unloaded}
  next response:
    background: false
    completed_at: null
    created_at: 1798371534
    error: null
    id: resp_bf2668fce3d441d59d59b41ffae11cb5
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
      id: msg_bf2668fce3d441d59d59b41ffae11cb500
      role: assistant
      status: incomplete
      type: message
    parallel_tool_calls: true
    previous_response_id: resp_f3481c3cb70b4d0b978d736033fe79bb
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
      id: msg_6f51672d02ec40738e1755d27cf4b033
      role: user
      status: completed
      type: message
    - content:
      - annotations: []
        logprobs: []
        text: I'm Ada, a kind and gentle
        type: output_text
      id: msg_f3481c3cb70b4d0b978d736033fe79bb00
      role: assistant
      status: incomplete
      type: message
    - content:
      - {text: My name is Ada., type: input_text}
      id: msg_982f3a983459450bb06cbe4df7b9469e
      role: user
      status: completed
      type: message
    first_id: msg_6f51672d02ec40738e1755d27cf4b033
    has_more: false
    last_id: msg_982f3a983459450bb06cbe4df7b9469e
    object: list
  response:
    background: false
    completed_at: null
    created_at: 1798371533
    error: null
    id: resp_f3481c3cb70b4d0b978d736033fe79bb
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
      id: msg_f3481c3cb70b4d0b978d736033fe79bb00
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
      id: msg_982f3a983459450bb06cbe4df7b9469e
      role: user
      status: completed
      type: message
    first_id: msg_982f3a983459450bb06cbe4df7b9469e
    has_more: false
    last_id: msg_982f3a983459450bb06cbe4df7b9469e
    object: list
  run:
    assistant_id: asst_257bbd7964ed4ecaa2c278d87b1b0ba2
    cancelled_at: null
    completed_at: null
    created_at: 1798371536
    expires_at: null
    failed_at: null
    id: run_c6b862bccb7148ea85447f8d2409b193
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
    started_at: 1798371537
    status: incomplete
    temperature: 0.0
    thread_id: thread_4df114f4deb341a18381b63c835b9aae
    tool_choice: auto
    tools: []
    top_p: null
    truncation_strategy: {last_messages: null, type: auto}
    usage: {completion_tokens: 60, prompt_tokens: 31, total_tokens: 91}
  runs:
    data:
    - assistant_id: asst_257bbd7964ed4ecaa2c278d87b1b0ba2
      cancelled_at: null
      completed_at: null
      created_at: 1798371536
      expires_at: null
      failed_at: null
      id: run_c6b862bccb7148ea85447f8d2409b193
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
      started_at: 1798371537
      status: incomplete
      temperature: 0.0
      thread_id: thread_4df114f4deb341a18381b63c835b9aae
      tool_choice: auto
      tools: []
      top_p: null
      truncation_strategy: {last_messages: null, type: auto}
      usage: {completion_tokens: 60, prompt_tokens: 31, total_tokens: 91}
    first_id: run_c6b862bccb7148ea85447f8d2409b193
    has_more: false
    last_id: run_c6b862bccb7148ea85447f8d2409b193
    object: list
  steps:
    data:
    - assistant_id: asst_257bbd7964ed4ecaa2c278d87b1b0ba2
      completed_at: 1798371539
      created_at: 1798371537
      id: step_529738ea64a84c2b8862101e9d41790f
      object: thread.run.step
      run_id: run_c6b862bccb7148ea85447f8d2409b193
      status: completed
      step_details:
        message_creation: {message_id: msg_24cf4f2500d84b4a8699a0089ed0efe8}
        type: message_creation
      thread_id: thread_4df114f4deb341a18381b63c835b9aae
      type: message_creation
    first_id: step_529738ea64a84c2b8862101e9d41790f
    has_more: false
    last_id: step_529738ea64a84c2b8862101e9d41790f
    object: list
  thread:
    created_at: 1798371536
    id: thread_4df114f4deb341a18381b63c835b9aae
    metadata: {note: it's 100% naïve 🦩}
    object: thread
    tool_resources: {}
  usage:
  - {cached_tokens: 48, completion_tokens: 79, day: '2026-12-27', key_id: key_45cc76ddc49993e3,
    key_name: owner, model: smol, prompt_tokens: 158, requests: 4, total_tokens: 237}
  - {cached_tokens: 16, completion_tokens: 6, day: '2026-12-27', key_id: key_7ae0d22c49be0189,
    key_name: limited, model: smol, prompt_tokens: 62, requests: 2, total_tokens: 68}
  - {cached_tokens: 0, completion_tokens: 3, day: '2026-12-27', key_id: key_e4e82ace6016caf3,
    key_name: revoked, model: smol, prompt_tokens: 31, requests: 1, total_tokens: 34}
keys:
  boss: {admin: true, created: 1798371519, id: key_ead5cf2f354064b9, key: rl-G7L09QG0jy03aexEn5vaU2r7NLwRqwWemVzc9Y-iO84,
    max_concurrent: null, models: null, name: boss, requests_per_minute: null, source: created,
    tokens_per_day: null, weight: 1}
  limited:
    admin: false
    created: 1798371519
    id: key_7ae0d22c49be0189
    key: rl-yIMcNrdsiIelumOR3R9ectuch30Q92Za8yBLHqVfdns
    max_concurrent: 3
    models: [smol]
    name: limited
    requests_per_minute: 77
    source: created
    tokens_per_day: 99000
    weight: 2.5
  owner: {admin: false, created: 1798371519, id: key_45cc76ddc49993e3, key: rl-8A-FJGZ33sallg--Zf0AHvqfpJr0JPuftgY2CYjsLNY,
    max_concurrent: null, models: null, name: owner, requests_per_minute: null, source: created,
    tokens_per_day: null, weight: 1}
  revoked: {admin: false, created: 1798371519, id: key_e4e82ace6016caf3, key: rl-JqRw84HnclKI5ykzds0C9HR_7ppFhgitGZMnGrVATr8,
    max_concurrent: null, models: null, name: revoked, requests_per_minute: null, source: created,
    tokens_per_day: null, weight: 1}
paths: {assistant: /v1/assistants/asst_257bbd7964ed4ecaa2c278d87b1b0ba2, assistants: /v1/assistants,
  background events: '/v1/responses/resp_d5af1198442e4bb99ec82cfed383012c?stream=true', background response: /v1/responses/resp_d5af1198442e4bb99ec82cfed383012c,
  messages: '/v1/threads/thread_4df114f4deb341a18381b63c835b9aae/messages?order=asc', next response: /v1/responses/resp_bf2668fce3d441d59d59b41ffae11cb5,
  next response items: /v1/responses/resp_bf2668fce3d441d59d59b41ffae11cb5/input_items, response: /v1/responses/resp_f3481c3cb70b4d0b978d736033fe79bb,
  response items: /v1/responses/resp_f3481c3cb70b4d0b978d736033fe79bb/input_items, run: /v1/threads/thread_4df114f4deb341a18381b63c835b9aae/runs/run_c6b862bccb7148ea85447f8d2409b193,
  runs: /v1/threads/thread_4df114f4deb341a18381b63c835b9aae/runs, steps: /v1/threads/thread_4df114f4deb341a18381b63c835b9aae/runs/run_c6b862bccb7148ea85447f8d2409b193/steps,
  thread: /v1/threads/thread_4df114f4deb341a18381b63c835b9aae}
